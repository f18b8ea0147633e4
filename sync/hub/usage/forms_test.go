package usage

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/quotasync/quotasync/bucket"
)

func TestAWorkerSelectsWhatAReaderWouldAndSendsNoMore(t *testing.T) {
	r, now := newRig(t), lastWeek()
	secret, days := string(bucket.AppendSecret(nil, []byte("é:0123456789abcdef"))), Period{dayOf(now) - 2, dayOf(now)}
	for boot, region := range []string{"eu", "us"} {
		table := NewTable(newRun(int64(boot+1), region, now), 1e6, false)
		for org := range 1500 {
			table.Add(now.AddDate(0, 0, -org%2), fmt.Appendf(nil, "api:UTC:org:%d", org), time.UTC, 1)
		}
		for _, key := range []string{"Asia/Tokyo:org:7", "UTC:org" + secret, "UTC:org:a%3Ab", "UTC:#overflow", "UTC:ip:2001%3Adb8%3A%3A/48"} {
			table.Add(now, []byte("api:"+key), time.UTC, 10)
		}
		table.Add(now.AddDate(0, 0, -2), []byte("api:UTC:org:7:user:ann"), time.UTC, 100)
		r.drain(now, table)
	}
	compare := func(when string) {
		for given, total := range map[attribute]bucket.Tokens{
			{"org", "7"}: 222, {"org", "a:b"}: 20, {"org", "é:0123456789abcdef"}: 20, {"org", Unescape(secret[1:])}: 20,
			{"ip", "2001:db8:0:5::1"}: 20, {"user", "ann"}: 200, {"org", "nobody"}: 0,
		} {
			request := Request{Rule: "api", Period: days, Daily: true, Attributes: map[string]string{given.name: given.value}}
			scanned, err := Read(t.Context(), r.askReleased, request)
			r.must(err)
			got := r.open(request)
			expect(t, fmt.Sprint(when, given), []any{got.Total, got.Rows, got.Overflow, len(got.By), got.Start.Unix()},
				[]any{total, scanned.Rows, scanned.Overflow, 3, scanned.Start.Unix()})
		}
	}
	answered := func() (bytes int) {
		_, err := Read(t.Context(), func(ctx context.Context, command string, data []byte) ([]byte, error) {
			answer, err := r.ask(ctx, command, data)
			bytes += len(answer)
			return answer, err
		}, Request{Rule: "api", Period: Period{days.First + 1, days.Last}, Attributes: map[string]string{"org": "7"}})
		r.must(err)
		return bytes
	}
	compare("as written")
	expect(t, "answers are small", answered() < 3000, true)

	for day := days.First; day <= days.Last; day++ {
		r.must(r.store.client.Del(t.Context(), r.store.formsKey(page{"api", day})).Err())
	}
	late := NewTable(newRun(3, "eu", now), 9, false)
	late.Add(now, []byte("api:UTC:org:late"), time.UTC, 1)
	r.drain(now, late)
	compare("as the last release left it")
	r.must(r.store.upkeep(t.Context(), now))
	compare("once surveyed")
	expect(t, "answers are small again", answered() < 3000, true)
}

func TestOnlyAWholeBucketCanBeSpelt(t *testing.T) {
	org := selection{"org": {"7"}}
	fields, spelt := org.fields([]string{"UTC:org eu", "UTC:ip eu"}, []string{"us"})
	expect(t, "fields", setOf(fields), setOf([]string{"UTC:org:7 eu", "UTC:org:7 us", "UTC:#overflow eu", "UTC:#overflow us"}))
	_, child := org.fields([]string{"UTC:org:user eu"}, nil)
	expect(t, "spelt", []bool{spelt, child}, []bool{true, false})
}
