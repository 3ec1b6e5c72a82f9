package testdb

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/runnel/runnel/integration/sandbox"
)

const (
	postgresVersion = "17"
	// Root's own cache is usually closed to the user that runs its PostgreSQL.
	rootCache = "/var/cache/runnel"
)

// Postgres returns the URL of a PostgreSQL that stops when the test ends.
func Postgres(tb testing.TB) (dsn string) {
	tb.Helper()
	return forTest(tb, StartPostgres)
}

// StartPostgres returns a PostgreSQL that runs until Stop or the end of the program.
func StartPostgres(ctx context.Context) (*Server, error) {
	// A superuser can run programs, so other local users must be kept out.
	pg := postgres{password: rand.Text()}
	return product{
		name:     "postgres",
		variable: EnvPostgresDSN,
		addr:     pg.dsn,
		image:    pg.image,
		local:    pg.local,
		probe:    probePostgres,
	}.start(ctx)
}

type postgres struct {
	password string
}

func (pg postgres) dsn(port int) string {
	return "postgres://postgres:" + pg.password + "@" + sandbox.Addr(port) + "/postgres?sslmode=disable"
}

func (pg postgres) image(port int) sandbox.ContainerSpec {
	return sandbox.ContainerSpec{
		Image: cmp.Or(os.Getenv(EnvPostgresImage), "postgres:"+postgresVersion+"-alpine"),
		Env:   map[string]string{"POSTGRES_PASSWORD": pg.password},
		Ports: map[int]int{5432: port},
	}
}

func (pg postgres) local(ctx context.Context, box *sandbox.Sandbox, port int) (*sandbox.Process, error) {
	account, err := newAccount(box.Dir)
	if err != nil {
		return nil, err
	}
	bin, err := findPostgres(ctx, account)
	if err != nil {
		return nil, err
	}
	passwordFile := filepath.Join(box.Dir, "password")
	if err := errors.Join(os.WriteFile(passwordFile, []byte(pg.password), 0o600), account.own(passwordFile)); err != nil {
		return nil, err
	}
	initdb := account.command(ctx, filepath.Join(bin, "initdb"), "--pgdata=data", "--username=postgres",
		"--pwfile="+passwordFile, "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync")
	if output, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, output)
	}
	process, err := box.Start(account.command(context.WithoutCancel(ctx), filepath.Join(bin, "postgres"),
		"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(port),
		"-c", "unix_socket_directories=", "-c", "fsync=off",
		// Files in the data directory, unlike those in /dev/shm, go with it.
		"-c", "dynamic_shared_memory_type=mmap"))
	if err != nil {
		return nil, err
	}
	// An immediate shutdown waits for the backends and frees shared memory.
	box.StopWith(process, syscall.SIGQUIT)
	return process, nil
}

// findPostgres returns a directory with an initdb and a postgres that account can run.
func findPostgres(ctx context.Context, account account) (string, error) {
	if program, err := exec.LookPath("postgres"); err == nil {
		bin := filepath.Dir(program)
		if account.command(ctx, filepath.Join(bin, "initdb"), "--version").Run() == nil {
			return bin, nil
		}
	}
	cache := rootCache
	if account.credential == nil {
		var err error
		if cache, err = sandbox.CacheDir(); err != nil {
			return "", err
		}
	}
	prefix, err := sandbox.Conda(ctx, cache, "postgresql", postgresVersion)
	return filepath.Join(prefix, "bin"), err
}

func probePostgres(ctx context.Context, dsn string) error {
	conn, err := pgconn.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}

// An account runs PostgreSQL, which refuses to run as root.
type account struct {
	credential *syscall.Credential // nil for the current user
	dir        string
}

func newAccount(dir string) (account, error) {
	if os.Geteuid() != 0 {
		return account{dir: dir}, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return account{}, err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return account{}, err
	}
	a := account{credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, dir: dir}
	return a, a.own(dir)
}

func (a account) own(path string) error {
	if a.credential == nil {
		return nil
	}
	return os.Lchown(path, int(a.credential.Uid), int(a.credential.Gid))
}

func (a account) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = a.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: a.credential}
	return cmd
}
