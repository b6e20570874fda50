package stores_test

import (
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/backend"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Installing", func() {
	for _, kind := range backend.All {
		It("on "+kind.Name+" is what doctor asks for, and serve --migrate does it", Label(kind.Name), func() {
			db := emptyDatabase(kind)
			options := db.against(relay.Options{Config: AllPublic})
			before := RunTidewire(options, "doctor")
			Expect(before.Stdout).To(And(MatchRegexp(`ok +server +`+kind.Name), MatchRegexp(`FIX +schema .*run tidewire migrate`)))
			Expect(before.ExitCode).To(Equal(status.ExitCode(status.Problemf(status.SchemaMissing, ""))))

			options.Env = map[string]string{config.Variable("migrate"): "true"}
			r := db.startRelay(options)
			reader := StartReader(wire.Plain, r.URL, "chat")
			db.Broadcast("chat", "1")
			reader.Expect("1")
			Eventually(r.Status).Should(HaveField("Log.Relays", HaveLen(1)))
			Expect(RunTidewire(options, "doctor").Stdout).To(MatchRegexp(`^(ok .*\n){8}$`))
		})

		It("on "+kind.Name+" may run several times at once, and leaves a Rails app's table to Rails", Label(kind.Name), func() {
			db := emptyDatabase(kind)
			rails := config.Default()
			rails.Rails = &config.Rails{}
			Expect(db.openStore().Migrate(Soon(), rails)).Error().To(WithTransform(status.ProblemOf, HaveField("Reason", status.MessagesTableMissing)))

			var migrations sync.WaitGroup
			for range 4 {
				store := db.openStore()
				migrations.Go(func() {
					defer GinkgoRecover()
					Must(store.Migrate(Soon(), config.Default()))
				})
			}
			migrations.Wait()
			Expect(db.openStore().Check(Soon())).To(Succeed())
			Expect(db.entries()).To(Equal(1))
		})
	}
})
