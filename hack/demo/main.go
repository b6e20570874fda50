// Demo stands in for an app and its ingress: it serves a page, publishes with SQL,
// and routes the page's connections to the relays. hack/demo.sh runs it on the node.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
)

func main() {
	page := flag.String("page", "", "folder of the built page")
	listen := flag.String("listen", "127.0.0.1:3000", "address of the page")
	consoleListen := flag.String("console-listen", "127.0.0.1:3001", "address of the console")
	consoleURL := flag.String("console-url", "", "the console's URL, as the browser reaches it")
	flag.Parse()

	db, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	replicas, err := serviceEndpoints(os.Getenv("KUBECONFIG"), "default", "chat")
	if err != nil {
		log.Fatal(err)
	}
	app := publisher{db}

	go app.streamTokens(context.Background())
	go func() { log.Fatal(http.ListenAndServe(*consoleListen, toAny(replicas(adminPort)))) }()
	log.Fatal(http.ListenAndServe(*listen, routes(*page, *consoleURL, app, replicas(publicPort))))
}

func routes(page, consoleURL string, app publisher, relays endpoints) http.Handler {
	clients := &spreader{relays: relays}
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir(page)))
	mux.Handle("POST /messages", http.NewCrossOriginProtection().Handler(http.HandlerFunc(app.postMessage)))
	mux.Handle("GET /console", http.RedirectHandler(consoleURL, http.StatusFound))
	mux.Handle("GET /cable", clients)
	mux.Handle("GET /__transmit/events", clients)
	mux.Handle("GET /cable/resume.js", toAny(relays))
	mux.Handle("POST /__transmit/", toAny(relays))
	return mux
}
