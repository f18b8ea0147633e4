// The race detector makes pools drop a quarter of what they are given.
//go:build !race

package region

import (
	"bufio"
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestAKnownKeyAllocatesNothingFromSocketToMetrics(t *testing.T) {
	a := startAgent(t, Config{Rules: parseRules(t, "rules: [{name: per-user, by: [user], limit: 2000/h}]"), StateDir: t.TempDir()})
	conn, err := net.Dial("unix", a.SocketPath())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	const pipelined = 100
	requests := []byte(strings.Repeat("*4\r\n$8\r\nQS.CHECK\r\n$1\r\n1\r\n$4\r\nuser\r\n$3\r\nann\r\n", pipelined))
	replies := bufio.NewReader(conn)
	// The count covers the whole process, and is an average rounded down, which hides the background's few.
	allocations := testing.AllocsPerRun(199, func() {
		_, err = conn.Write(requests)
		for n := 0; n < pipelined && err == nil; n++ {
			_, err = replies.ReadSlice('*')
		}
	})
	if err != nil || allocations > pipelined/20 {
		t.Errorf("%v allocations in %d decisions, error %v", allocations, pipelined, err)
	}
	a.expectPage("/metrics", http.StatusOK, `quotasync_decisions_total{result="allowed",rule="per-user"} 20`, `quotasync_denials_total{reason="limit",rule="per-user"} 1`)
}
