package load

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"
)

// vocabulary is made of syllables, so that words repeat about as often as in prose.
var vocabulary = sync.OnceValue(func() (words [5000]string) {
	const consonants, vowels = "tnshrdlcmwfgypbvk", "eaoiu"
	random := rand.New(rand.NewPCG(2, 2))
	for i := range words {
		for range 1 + random.IntN(3) {
			words[i] += string([]byte{consonants[random.IntN(len(consonants))], vowels[random.IntN(len(vowels))]})
		}
	}
	return words
})

const comment = `<article id="comment_%[1]d" class="flex items-start gap-3 rounded-lg border border-gray-200 p-4" data-controller="comment">
  <img class="h-8 w-8 rounded-full" alt="" src="/avatars/%016[2]x.png">
  <div class="min-w-0 flex-1">
    <a class="font-medium text-gray-900" href="/users/%[3]d">%[4]s</a>
    <time class="text-sm text-gray-500" datetime="%[5]s"></time>
    <p class="mt-1 text-gray-700">%[6]s</p>
    <a class="text-sm text-blue-600" data-turbo-frame="reply_%[1]d" href="/comments/%[1]d/replies/new">Reply</a>
  </div>
</article>
`

// TurboPayload is like Payload, but is a Turbo stream of comments, escaped as Rails does it. Each has ids and
// words of its own, and the last is cut off where the size is reached.
func TurboPayload(n int, sent time.Time, size int) string {
	random := rand.New(rand.NewPCG(3, uint64(n)))
	common := rand.NewZipf(random, 1.1, 2, uint64(len(vocabulary())-1))
	prose := func(count int) string {
		words := make([]string, count)
		for i := range words {
			words[i] = vocabulary()[common.Uint64()]
		}
		return strings.Join(words, " ")
	}
	html := `<turbo-stream action="append" target="comments"><template>` + mark(n, sent)
	for len(html) < size {
		written := time.Unix(1_700_000_000+random.Int64N(1e7), 0).UTC().Format(time.RFC3339)
		html += fmt.Sprintf(comment, random.IntN(1e7), random.Uint64(), random.IntN(1e5), prose(2), written, prose(10+random.IntN(50)))
	}
	encoded, _ := json.Marshal(html) // A string always encodes.
	cut := string(encoded[:size-1])
	// A space is never part of an escape.
	cut = cut[:strings.LastIndexByte(cut, ' ')]
	return cut + strings.Repeat(" ", size-1-len(cut)) + `"`
}
