// Testcount prints "N passed, N failed" for the JSON reports of Ginkgo in a directory.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"

	"github.com/onsi/ginkgo/v2/types"
)

func main() {
	runFailed := flag.Bool("failed", false, "the run failed, whatever its reports say")
	flag.Parse()
	fmt.Println(count(os.DirFS(flag.Arg(0)), *runFailed))
}

type total struct{ passed, failed int }

func (t total) String() string { return fmt.Sprintf("%d passed, %d failed", t.passed, t.failed) }

func count(directory fs.FS, runFailed bool) (t total) {
	names, _ := fs.Glob(directory, "*.json") // Only a bad pattern is an error.
	for _, name := range names {
		suites, err := read(directory, name)
		if err != nil {
			fmt.Fprintf(os.Stderr, "reading the report %s: %v\n", name, err)
			t.failed++
		}
		for _, suite := range suites {
			t.add(suite)
		}
	}
	// Some failures are in no report: a lint finding, a data race, or a suite whose process died.
	if runFailed {
		t.failed = max(t.failed, 1)
	}
	return t
}

func read(directory fs.FS, name string) (suites []types.Report, err error) {
	file, err := fs.ReadFile(directory, name)
	if err == nil {
		err = json.Unmarshal(file, &suites)
	}
	return suites, err
}

func (t *total) add(suite types.Report) {
	specs := suite.SpecReports.WithLeafNodeType(types.NodeTypeIt)
	t.passed += specs.CountWithState(types.SpecStatePassed)
	failed := specs.CountWithState(types.SpecStateFailureStates)
	// A suite can fail with no spec to blame: it did not compile, or its BeforeSuite failed.
	if !suite.SuiteSucceeded {
		failed = max(failed, 1)
	}
	t.failed += failed
}
