package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/fstest"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	. "github.com/onsi/gomega"
)

func TestTestcount(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Testcount")
}

func suite(succeeded bool, beforeSuite types.SpecState, specs ...types.SpecState) types.Report {
	// Each of two processes reports its own BeforeSuite.
	setUp := types.SpecReport{LeafNodeType: types.NodeTypeBeforeSuite, State: beforeSuite}
	nodes := types.SpecReports{setUp, setUp}
	for _, state := range specs {
		nodes = append(nodes, types.SpecReport{LeafNodeType: types.NodeTypeIt, State: state})
	}
	return types.Report{SuiteSucceeded: succeeded, SpecReports: nodes}
}

func report(suites ...types.Report) string {
	file, err := json.Marshal(suites)
	if err != nil {
		panic(err)
	}
	return string(file)
}

const passed = types.SpecStatePassed

var twoPassed = report(suite(true, passed, passed, passed, types.SpecStateSkipped, types.SpecStatePending))

var _ = DescribeTable("The count of a good report and another",
	func(other, line string) {
		Expect(count(fstest.MapFS{"a.json": {Data: []byte(twoPassed)}, "b.json": {Data: []byte(other)}}, false).String()).To(Equal(line))
	},
	Entry("with two suites", report(suite(true, passed, passed), suite(true, passed, passed)), "4 passed, 0 failed"),
	Entry("with each kind of failure", report(suite(false, passed, passed,
		types.SpecStateFailed, types.SpecStatePanicked, types.SpecStateTimedout, types.SpecStateInterrupted, types.SpecStateAborted,
	)), "3 passed, 5 failed"),
	Entry("whose BeforeSuite failed", report(suite(false, types.SpecStateFailed)), "2 passed, 1 failed"),
	Entry("whose suite did not compile", report(types.Report{SpecialSuiteFailureReasons: []string{"Failed to compile"}}), "2 passed, 1 failed"),
	Entry("that was cut short", twoPassed[:100], "2 passed, 1 failed"),
)

// The script runs in an empty checkout, whose Makefile copies a report to where REPORTS asks for one.
var _ = DescribeTable(".ci/run ends with the count of this run alone",
	func(failing, line string) {
		checkout := GinkgoT().TempDir()
		Expect(os.CopyFS(checkout, fstest.MapFS{
			".run/reports/test.json": {Data: []byte(twoPassed)},
			"report.json":            {Data: []byte(twoPassed)},
			"Makefile": {Data: []byte(`
tools compile-image compile-tests lint verify test test-e2e:
	$(if $(filter test%,$@),cp report.json $(REPORTS)/$@.json)
	@printf 'no end of line' && [ $@ != "$(FAILING)" ]
`)},
		})).To(Succeed())
		for _, name := range []string{".ci", "hack", "go.mod", "go.sum"} {
			source, err := filepath.Abs(filepath.Join("..", "..", name))
			Expect(err).NotTo(HaveOccurred())
			Expect(os.Symlink(source, filepath.Join(checkout, name))).To(Succeed())
		}

		run := exec.Command(filepath.Join(checkout, ".ci", "run"))
		run.Env, run.Stderr = append(os.Environ(), "FAILING="+failing, "MAKEFLAGS="), GinkgoWriter
		output, err := run.Output()
		Expect(string(output)).To(HaveSuffix("\n" + line + "\n"))
		Expect(err == nil).To(Equal(failing == ""), "%v", err)
	},
	Entry("when all passes", "", "4 passed, 0 failed"),
	Entry("when verify fails", "verify", "0 passed, 1 failed"),
	Entry("when lint fails, beside the tests", "lint", "4 passed, 1 failed"),
	Entry("when the tests fail in a way that no report shows", "test-e2e", "2 passed, 1 failed"),
)
