// Pack makes an image of one folder for each architecture, with no Docker engine.
//
//	go run ./hack/pack -name NAME:TAG -entrypoint /program [-serves] -o OUT.tar ARCHITECTURE=DIR...
//
// The result is an OCI archive. It also has Docker's manifest.json, which can name only the first architecture,
// for the versions of `docker load` that read nothing else.
package main

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"io/fs"
	"log"
	"os"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func main() {
	name := flag.String("name", "", "the image's NAME:TAG")
	entrypoint := flag.String("entrypoint", "", "the program that the image runs")
	out := flag.String("o", "", "the archive to write")
	serves := flag.Bool("serves", false, "run a relay on port 8080 unless told otherwise")
	flag.Parse()
	config := v1.Config{User: "65532:65532", Entrypoint: []string{*entrypoint}}
	if *serves {
		config.Cmd, config.Env, config.ExposedPorts = []string{"serve"}, []string{"PORT=8080"}, map[string]struct{}{"8080/tcp": {}}
	}
	if err := pack(*name, config, flag.Args(), *out); err != nil {
		log.Fatal(err)
	}
}

func pack(name string, config v1.Config, folders []string, out string) error {
	if len(folders) == 0 {
		return errors.New("give at least one ARCHITECTURE=DIR")
	}
	var images []mutate.IndexAddendum
	for _, folder := range folders {
		architecture, dir, _ := strings.Cut(folder, "=")
		image, err := imageOf(dir, architecture, config)
		if err != nil {
			return err
		}
		platform := &v1.Platform{OS: "linux", Architecture: architecture}
		images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return save(mutate.AppendManifests(empty.Index, images...), images[0].Add.(v1.Image), name, out)
}

func imageOf(dir, architecture string, config v1.Config) (v1.Image, error) {
	files, err := archive(dir)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func save(index v1.ImageIndex, first v1.Image, name, out string) error {
	dir, err := os.MkdirTemp("", "pack")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	oci, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	err = oci.AppendIndex(index, layout.WithAnnotations(map[string]string{
		"io.containerd.image.name":          name,
		"org.opencontainers.image.ref.name": name[strings.LastIndex(name, ":")+1:],
	}))
	if err != nil {
		return err
	}
	if err := writeDockerManifest(oci, first, name); err != nil {
		return err
	}
	files, err := archive(dir)
	if err != nil {
		return err
	}
	return os.WriteFile(out, files, 0o644)
}

func writeDockerManifest(oci layout.Path, image v1.Image, name string) error {
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	blob := func(of v1.Descriptor) string { return path.Join("blobs", of.Digest.Algorithm, of.Digest.Hex) }
	encoded, err := json.Marshal(tarball.Manifest{
		{Config: blob(manifest.Config), RepoTags: []string{name}, Layers: []string{blob(manifest.Layers[0])}},
	})
	if err != nil {
		return err
	}
	return oci.WriteFile("manifest.json", encoded, 0o644)
}

// archive is a tar of dir with no times or owners, so that the same files always give the same digest.
func archive(dir string) ([]byte, error) {
	var buffer bytes.Buffer
	writer, root := tar.NewWriter(&buffer), os.DirFS(dir)
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			return writer.WriteHeader(&tar.Header{Name: name + "/", Mode: 0o755})
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		mode := int64(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		if err := writer.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: info.Size()}); err != nil {
			return err
		}
		file, err := root.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(writer, file)
		return err
	})
	if err == nil {
		err = writer.Close()
	}
	return buffer.Bytes(), err
}
