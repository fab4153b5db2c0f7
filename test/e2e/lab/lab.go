// Package lab runs a real etcd and kube-apiserver on loopback, and programs beside them.
package lab

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/fake/csidriver"
)

// Root is the repository's folder.
var Root = findRoot()

func findRoot() string {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "cmd", "mooring")); err == nil {
			return dir
		}
	}
	return "."
}

// Account is the user that deploy/rbac grants its roles to.
const Account = "system:serviceaccount:kube-system:mooring"

// Lab is one control plane, for one test or benchmark.
type Lab struct {
	T      testing.TB
	Dir    string
	Config *rest.Config
	Client kubernetes.Interface
	env    *envtest.Environment
	secret string
}

// Binary is the path of a Kubernetes program. A missing one fails the test.
func Binary(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%s is not in KUBEBUILDER_ASSETS; test/e2e/run installs it: %v", name, err)
	}
	return path
}

// The audit log has a line for each write by anyone but the test itself.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: [admin, "system:apiserver"]}
  - {level: None, resources: [{group: coordination.k8s.io}, {group: authorization.k8s.io}]}
  - {level: Metadata, verbs: [create, update, patch, delete]}
`

// Start returns a running control plane, which stops with the test. Each of adjust may change the API server's settings.
func Start(t testing.TB, adjust ...func(*envtest.APIServer)) *Lab {
	t.Helper()
	// Not t.TempDir: a socket's path must be short.
	dir, err := os.MkdirTemp("", "mooring")
	l := &Lab{T: t, Dir: dir, secret: rand.Text()}
	l.Must(err)
	t.Cleanup(func() { l.Must(os.RemoveAll(dir)) })
	server := &envtest.APIServer{Path: Binary(t, "kube-apiserver")}
	server.Configure().
		Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none").Set("service-cluster-ip-range", "127.1.0.0/24").
		Set("disable-admission-plugins", "ServiceAccount,StorageObjectInUseProtection,TaintNodesByCondition").
		Set("audit-policy-file", l.Write("audit.yaml", auditPolicy)).Set("audit-log-path", filepath.Join(dir, "audit.log")).Set("audit-log-maxsize", "2000").
		Set("feature-gates", "MutableCSINodeAllocatableCount=true"). // keeps attachError.errorCode
		Set("token-auth-file", l.Write("tokens", fmt.Sprintf("%[1]sattacher,attacher,1,system:masters\n%[1]smanager,manager,2,system:masters\n", l.secret))).
		Set("shutdown-watch-termination-grace-period", "1s")
	for _, change := range adjust {
		change(server)
	}
	l.env = &envtest.Environment{
		UseExistingCluster: new(false), ControlPlaneStartTimeout: time.Minute, ControlPlaneStopTimeout: time.Minute,
		ControlPlane: envtest.ControlPlane{APIServer: server, Etcd: &envtest.Etcd{Path: Binary(t, "etcd")}},
	}
	l.Config, err = l.env.Start()
	l.Must(err)
	t.Cleanup(func() { l.Must(l.env.Stop()) })
	l.Config.QPS, l.Config.ContentType = -1, runtime.ContentTypeProtobuf
	l.Client = kubernetes.NewForConfigOrDie(l.Config)
	for _, name := range []string{fake.Namespace, v1.NamespaceNodeLease} {
		_, err := l.Client.CoreV1().Namespaces().Create(t.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		if !apierrors.IsAlreadyExists(err) {
			l.Must(err)
		}
	}
	return l
}

// Must fails the test on an error.
func (l *Lab) Must(err error) {
	l.T.Helper()
	if err != nil {
		l.T.Fatal(err)
	}
}

// Write makes a file in the Lab's folder, and returns its path.
func (l *Lab) Write(name, content string) string {
	path := filepath.Join(l.Dir, name)
	l.Must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
	return path
}

// Kubeconfig returns the flag that makes a program this user.
func (l *Lab) Kubeconfig(user string, groups ...string) string {
	added, err := l.env.AddUser(envtest.User{Name: user, Groups: groups}, nil)
	l.Must(err)
	content, err := added.KubeConfig()
	l.Must(err)
	return "--kubeconfig=" + l.Write(fmt.Sprintf("%x.kubeconfig", user), string(content))
}

// Admin is Kubeconfig for a user who may do anything.
func (l *Lab) Admin(user string) string { return l.Kubeconfig(user, "system:masters") }

// ByToken is Admin for the user "attacher" or "manager", with a token as a controller has. Checking a certificate would be a tenth of each request's cost.
func (l *Lab) ByToken(user string) string {
	path := filepath.Join(l.Dir, user+".kubeconfig")
	l.Must(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: l.Config.Host, CertificateAuthorityData: l.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {Token: l.secret + user}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: user}},
		CurrentContext: "lab",
	}, path))
	return "--kubeconfig=" + path
}

// Kubectl runs kubectl as an administrator, and returns what it printed.
func (l *Lab) Kubectl(args ...string) string {
	l.T.Helper()
	return l.Run(Binary(l.T, "kubectl"), slices.Concat([]string{l.Admin("admin"), "--cache-dir=" + l.Dir}, args)...)
}

// Apply applies folders of deploy/.
func (l *Lab) Apply(folders ...string) {
	for _, folder := range folders {
		l.Kubectl("apply", "--validate=false", "-k", filepath.Join(Root, "deploy", folder))
	}
}

// Writes counts the API writes of a user, or of all programs if that is empty. Leases are left out.
func (l *Lab) Writes(user string) int {
	log, err := os.ReadFile(filepath.Join(l.Dir, "audit.log"))
	l.Must(err)
	if user != "" {
		user += `"`
	}
	return bytes.Count(log, []byte(`"user":{"username":"`+user))
}

// ServeCSI serves a Cloud on a socket, and returns the flag that names it.
func (l *Lab) ServeCSI(cloud *fake.Cloud) string {
	socket := filepath.Join(l.Dir, "csi.sock")
	listener, err := new(net.ListenConfig).Listen(l.T.Context(), "unix", socket)
	l.Must(err)
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- csidriver.New(fake.Driver, cloud).Serve(ctx, listener) }()
	l.T.Cleanup(func() {
		stop()
		l.Must(<-served)
	})
	return "--csi-address=" + socket
}

// FreeAddress returns a loopback address that nothing listens on.
func (l *Lab) FreeAddress() string {
	listener, err := new(net.ListenConfig).Listen(l.T.Context(), "tcp", "127.0.0.1:0")
	l.Must(err)
	l.Must(listener.Close())
	return listener.Addr().String()
}

// Await polls until cond is true, and returns how long that took.
func (l *Lab) Await(limit time.Duration, what string, cond func() bool) time.Duration {
	l.T.Helper()
	began := time.Now()
	for !cond() {
		if time.Since(began) > limit {
			l.T.Fatalf("not within %s: %s", limit, what)
		}
		time.Sleep(min(time.Millisecond+time.Since(began)/100, 50*time.Millisecond))
	}
	return time.Since(began)
}

// Holds fails the test if cond is false at any time in a period.
func (l *Lab) Holds(period time.Duration, what string, cond func() bool) {
	l.T.Helper()
	for began := time.Now(); time.Since(began) < period; time.Sleep(50 * time.Millisecond) {
		if !cond() {
			l.T.Fatalf("no longer so after %s: %s", time.Since(began).Round(time.Millisecond), what)
		}
	}
}
