// Get fails unless a URL answers 200 within two seconds. The local cluster has no registry to pull curl from.
//
//	get URL
package main

import (
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	response, err := (&http.Client{Timeout: 2 * time.Second}).Get(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		log.Fatal(response.Status)
	}
}
