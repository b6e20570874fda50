package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tidewire/tidewire/test/support/spec"
)

func TestPack(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Pack")
}

var _ = It("One archive holds a valid image for each architecture, and is the same each time", func() {
	dir := GinkgoT().TempDir()
	var folders []string
	for _, architecture := range []string{"amd64", "arm64"} {
		folder := GinkgoT().TempDir()
		Expect(os.WriteFile(filepath.Join(folder, "program"), []byte("for "+architecture), 0o700)).To(Succeed())
		folders = append(folders, architecture+"="+folder)
	}
	first, second := filepath.Join(dir, "first.tar"), filepath.Join(dir, "second.tar")
	for _, out := range []string{first, second} {
		Expect(pack("localhost/sample:1", v1.Config{Entrypoint: []string{"/program"}}, folders, out)).To(Succeed())
	}
	Expect(os.ReadFile(second)).To(Equal(Must(os.ReadFile(first))))

	Expect(exec.Command("tar", "-xf", first, "-C", dir).Run()).To(Succeed())
	outer := Must(layout.ImageIndexFromPath(dir))
	named := Must(outer.IndexManifest()).Manifests
	Expect(named).To(HaveExactElements(HaveField("Annotations", HaveKeyWithValue("io.containerd.image.name", "localhost/sample:1"))))
	index := Must(outer.ImageIndex(named[0].Digest))
	Expect(validate.Index(index)).To(Succeed())

	images := Must(index.IndexManifest()).Manifests
	Expect(images).To(HaveExactElements(HaveField("Platform.Architecture", "amd64"), HaveField("Platform.Architecture", "arm64")))
	for _, image := range images {
		layer := Must(Must(index.Image(image.Digest)).Manifest()).Layers[0]
		Expect(exec.Command("tar", "-xpf", filepath.Join(dir, "blobs", "sha256", layer.Digest.Hex), "-C", dir).Run()).To(Succeed())
		Expect(os.ReadFile(filepath.Join(dir, "program"))).To(BeEquivalentTo("for " + image.Platform.Architecture))
		Expect(Must(os.Stat(filepath.Join(dir, "program"))).Mode()).To(Equal(fs.FileMode(0o755)))
	}
	Expect(Must(tarball.ImageFromPath(first, nil)).ConfigFile()).To(HaveField("Architecture", "amd64"))
})
