package harness

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

// Cached returns a directory in the user's cache that fill has filled. It is
// filled anew for every name and every content of the files in inputs.
func Cached(t testing.TB, name string, inputs []string, fill func(dir string)) string {
	t.Helper()
	hash := sha256.New()
	for _, input := range inputs {
		content, err := os.ReadFile(input)
		Check(t, err)
		hash.Write(content)
	}
	cache, err := os.UserCacheDir()
	Check(t, err)
	dir := filepath.Join(cache, "culvert", fmt.Sprintf("%s-%.6x", name, hash.Sum(nil)))
	Check(t, os.MkdirAll(filepath.Dir(dir), 0o750))

	// The lock file is empty until the directory is complete.
	lock, err := os.OpenFile(dir+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	Check(t, err)
	defer lock.Close()
	Check(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	if n, _ := lock.Read(make([]byte, 1)); n == 0 {
		Check(t, os.RemoveAll(dir))
		Check(t, os.Mkdir(dir, 0o750))
		fill(dir)
		_, err = lock.WriteString("complete\n")
		Check(t, err)
	}
	return dir
}

// install is Run without a time limit of its own, since it may download a lot.
func install(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, tail(string(stdout)), tail(stderr.String()))
	}
	return string(stdout)
}

// Python returns the interpreter of a virtual environment that holds the
// packages of a requirements file.
func Python(t testing.TB, requirements string) string {
	t.Helper()
	python := filepath.Join("bin", "python")
	return filepath.Join(Cached(t, "python", []string{requirements}, func(dir string) {
		install(t, exec.Command("python3", "-m", "venv", dir))
		install(t, exec.Command(filepath.Join(dir, python), "-m", "pip", "install", "--quiet", "-r", requirements))
	}), python)
}

// NodeModules installs the dependencies of a package.json and returns the
// value for NODE_PATH.
func NodeModules(t testing.TB, manifest string) string {
	t.Helper()
	return filepath.Join(Cached(t, "node", []string{manifest}, func(dir string) {
		copyInto(t, dir, manifest)
		install(t, exec.Command("npm", "install", "--prefix", dir, "--ignore-scripts", "--no-audit", "--no-fund"))
	}), "node_modules")
}

// MavenJars fetches the dependencies of a pom.xml and returns their class path.
func MavenJars(t testing.TB, pom string) string {
	t.Helper()
	return filepath.Join(Cached(t, "jars", []string{pom}, func(dir string) {
		install(t, exec.Command("mvn", "-B", "-q", "-f", copyInto(t, dir, pom),
			"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
			"-DincludeScope=runtime", "-DoutputDirectory="+dir))
	}), "*")
}

func copyInto(t testing.TB, dir, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	Check(t, err)
	target := filepath.Join(dir, filepath.Base(file))
	Check(t, os.WriteFile(target, content, 0o600))
	return target
}

// CompileJava compiles the sources in a directory against classPath, once, and
// returns the class path that runs them.
func CompileJava(t testing.TB, classPath, sourceDir string) string {
	t.Helper()
	sources, err := filepath.Glob(filepath.Join(sourceDir, "*.java"))
	Check(t, err)
	return Cached(t, "classes", sources, func(dir string) {
		flags := []string{"-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none",
			"-Xlint:all,-path,-classfile,-try", "-Werror", "-cp", classPath, "-d", dir}
		install(t, exec.Command("javac", append(flags, sources...)...))
	}) + string(os.PathListSeparator) + classPath
}

// Java prepares a JVM that is tuned to start quickly and logs only warnings.
// Among args, JVM flags come before the main class.
func Java(classPath string, args ...string) *exec.Cmd {
	return exec.Command("java", slices.Concat([]string{
		"-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
		"-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
		"-cp", classPath,
	}, args)...)
}
