package whole

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	oci "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Every machine has these images. The first two have the names in deploy/example.
const (
	MooringImage = "registry.example/mooring:dev"
	DriverImage  = "registry.example/csi-driver:dev"
	// IdleImage takes any arguments, and does nothing until it is stopped.
	IdleImage   = "registry.example/idle:dev"
	writerImage = "registry.example/writer:dev"
)

const imagesFile = "images.tar"

func buildImages() error {
	images := map[name.Tag]oci.Image{}
	for reference, entrypoint := range map[string][]string{
		MooringImage: {"/mooring"},
		DriverImage:  {"/standin", "driver", cloudAddress},
		IdleImage:    {"/standin", "idle"},
		writerImage:  {"/standin", "write"},
	} {
		tag, err := name.NewTag(reference)
		if err == nil {
			images[tag], err = imageOf(entrypoint)
		}
		if err != nil {
			return fmt.Errorf("build %s: %w", reference, err)
		}
	}
	return tarball.MultiWriteToFile(built(imagesFile), images)
}

// imageOf has one program and nothing else, as deploy/Dockerfile does.
func imageOf(entrypoint []string) (oci.Image, error) {
	program, err := os.ReadFile(built(entrypoint[0]))
	if err != nil {
		return nil, err
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	if err := archive.WriteHeader(&tar.Header{Name: entrypoint[0][1:], Mode: 0o755, Size: int64(len(program))}); err != nil {
		return nil, err
	}
	_, err = archive.Write(program)
	if err := errors.Join(err, archive.Close()); err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &oci.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: oci.RootFS{Type: "layers"}, Config: oci.Config{Entrypoint: entrypoint},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
}
