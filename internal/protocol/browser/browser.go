// Package browser serves the scripts that let the stock clients resume. Their sources are in src, and
// hack/generate.sh bundles them into dist.
package browser

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"net/http"
	"strings"
	"time"
)

var (
	//go:embed dist/tag.js
	tag []byte
	//go:embed dist/module.js
	module []byte
	//go:embed dist/transmit.js
	transmit []byte
)

// Mount adds the scripts to routes that match the end of a path, since an app chooses where Action Cable is.
func Mount(routes *http.ServeMux) {
	routes.Handle("GET /resume.js", newScript(tag))
	routes.Handle("GET /resume.mjs", newScript(module))
	routes.Handle("GET /__transmit/resume.mjs", newScript(transmit))
}

type script struct {
	plain, zipped []byte
	etag          string
}

func newScript(source []byte) script {
	var zipped bytes.Buffer
	// These fail only for an unknown level, or if the buffer could.
	zipper, _ := gzip.NewWriterLevel(&zipped, gzip.BestCompression)
	_, _ = zipper.Write(source)
	_ = zipper.Close()
	sum := sha256.Sum256(source)
	return script{source, zipped.Bytes(), fmt.Sprintf(`W/"%x"`, sum[:12])}
}

func (s script) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	header, body := response.Header(), s.plain
	header.Set("Content-Type", "text/javascript; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	// The tag holds up the page, so a stale copy is used while the next is fetched.
	header.Set("Cache-Control", "public, max-age=3600, stale-while-revalidate=604800, stale-if-error=604800")
	header.Set("ETag", s.etag)
	header.Set("Vary", "Accept-Encoding")
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Cross-Origin-Resource-Policy", "cross-origin")
	if strings.Contains(request.Header.Get("Accept-Encoding"), "gzip") {
		header.Set("Content-Encoding", "gzip")
		body = s.zipped
	}
	http.ServeContent(response, request, "", time.Time{}, bytes.NewReader(body))
}
