package ledger

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// redisRetries replaces a connection that died in the pool without failing a batch. Every script is safe to repeat.
	redisRetries = 2
	redisBackoff = 20 * time.Millisecond
	// redisDialTimeout leaves time to try another Sentinel or node within storeTimeout.
	redisDialTimeout = time.Second
	// redisPoolSize gives each lane a connection, and one each to commands and the probe.
	redisPoolSize = lanes + 2
	// waitingPoolSize is for a worker that waits for replicas, and may be far from the primary. Each call then holds a connection for long.
	waitingPoolSize = 128
	// noPipelinePool makes settling share connections with heartbeats. A heartbeat fails whole on a
	// demoted primary, which closes the connection; the settle script would only fail its reports.
	noPipelinePool = -1
)

// errRedisURL quotes no part of the URL, since in a malformed one any part may be a password.
var errRedisURL = errors.New("want redis://[USER:PASSWORD@]HOST[:PORT][/DB], redis+sentinel://HOST[,HOST...]/MASTER, " +
	"redis+cluster://HOST[,HOST...] or unix:///PATH, with rediss for TLS, and special characters in the password percent-encoded")

var redisURLPattern = regexp.MustCompile(`^(?i:(rediss?)(?:[+-](sentinel|cluster))?://)?([^/?#]*@)?([^/?#@]+)([/?][^#]*)?$`)

// A redisURL is a URL in the form that go-redis reads: one host, and any others as addr parameters.
type redisURL struct {
	url.URL
	topology string
	// shown has no credentials.
	shown string
	// warnings are about what the text has that is ignored, or may surprise.
	warnings []string
}

// Open returns a client for a standalone server, Sentinel or Cluster, and a name for it that is
// safe to log. It connects on first use, and fails only for a malformed URL or an unusable file.
func (a RedisAccess) Open(text string) (client redis.UniversalClient, shown string, err error) {
	u, err := parseRedisURL(strings.TrimSpace(text))
	if err != nil {
		return nil, "", err
	}
	if _, err := readPassword(a.Password); err != nil {
		return nil, "", err
	}
	if a.Wait > 0 && u.Query().Has("min_idle_conns") { // go-redis would open those before they can be tied to a primary
		return nil, "", errors.New("min_idle_conns does not work with --redis-wait; remove it")
	}
	switch u.topology {
	case "sentinel":
		client, err = a.openSentinel(u.String())
	case "cluster":
		client, err = a.openCluster(u.String())
	default:
		client, err = a.openStandalone(u.String())
	}
	return client, u.shown, err
}

func (a RedisAccess) poolSize() int {
	if a.Wait > 0 {
		return waitingPoolSize
	}
	return redisPoolSize
}

func parseRedisURL(text string) (*redisURL, error) {
	if strings.HasPrefix(text, "unix://") {
		u, err := url.Parse(text)
		if err != nil || u.Host != "" {
			return nil, errRedisURL
		}
		return &redisURL{URL: *u, shown: "unix://" + u.Path, warnings: optionWarnings(u.Query(), "")}, nil
	}
	parts := redisURLPattern.FindStringSubmatch(text)
	if parts == nil {
		return nil, errRedisURL
	}
	scheme, topology := cmp.Or(strings.ToLower(parts[1]), "redis"), strings.ToLower(parts[2])
	credentials, hosts, rest := parts[3], strings.Split(parts[4], ","), parts[5]
	u, err := url.Parse(scheme + "://" + credentials + hosts[0] + rest)
	if err != nil || strings.Contains(u.Path, "@") || strings.Contains(u.Path, "//") {
		return nil, errRedisURL
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil || strings.Contains(strings.Split(u.RawQuery, "=")[0], "@") {
		return nil, errRedisURL
	}
	port, warnings := "6379", formWarnings(u, query, topology, hosts)
	switch {
	case topology == "sentinel":
		if err := moveSentinelParts(u, query); err != nil {
			return nil, err
		}
		port = "26379"
	case query.Has("master_name"):
		topology = "sentinel"
	case topology == "" && (len(hosts) > 1 || query.Has("addr")):
		topology = "cluster"
	}
	if topology == "cluster" && strings.Trim(u.Path, "/0") != "" {
		return nil, errors.New("a cluster has only database 0")
	}
	for i, host := range hosts {
		parsed, err := url.Parse("//" + host)
		if err != nil || parsed.Hostname() == "" {
			return nil, errRedisURL
		}
		hosts[i] = net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), port))
		if i > 0 {
			query.Add("addr", hosts[i])
		}
	}
	warnings = append(warnings, optionWarnings(query, u.Path)...)
	for _, name := range replicaOptions {
		if topology != "" { // else go-redis refuses it
			query.Del(name)
		}
	}
	u.Host, u.RawQuery = hosts[0], query.Encode()
	shown := strings.TrimSuffix(scheme+"+"+topology, "+") + "://" + strings.Join(hosts, ",")
	return &redisURL{URL: *u, topology: topology, shown: shown, warnings: warnings}, nil
}

// moveSentinelParts turns /MASTER[/DB] into go-redis's form, where the URL's user is the
// Sentinels'. In ours, as in most clients', it is the data servers'.
func moveSentinelParts(u *url.URL, query url.Values) error {
	if !query.Has("master_name") {
		master, database, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
		if master == "" {
			return errors.New("a Sentinel URL must name the master, as in redis+sentinel://HOST:26379/mymaster")
		}
		query.Set("master_name", master)
		u.Path, u.RawPath = "/"+database, ""
	}
	if u.User != nil {
		password, _ := u.User.Password()
		query.Set("username", u.User.Username())
		query.Set("password", password)
	}
	u.User = nil
	if query.Has("sentinel_password") || query.Has("sentinel_username") {
		u.User = url.UserPassword(query.Get("sentinel_username"), query.Get("sentinel_password"))
	}
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	return nil
}

func (a RedisAccess) openStandalone(address string) (redis.UniversalClient, error) {
	o, err := redis.ParseURL(address)
	if err == nil {
		err = a.secure(o.TLSConfig)
	}
	if err != nil {
		return nil, err
	}
	o.CredentialsProviderContext = a.credentials(o.Username, o.Password)
	o.ContextTimeoutEnabled, o.DisableIdentity, o.PipelinePoolSize = true, true, noPipelinePool
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	o.MaxRetries, o.MaxRetryBackoff = cmp.Or(o.MaxRetries, redisRetries), cmp.Or(o.MaxRetryBackoff, redisBackoff)
	o.DialerRetries, o.DialTimeout, o.PoolSize = 1, cmp.Or(o.DialTimeout, redisDialTimeout), cmp.Or(o.PoolSize, a.poolSize())
	return redis.NewClient(o), nil
}

func (a RedisAccess) openSentinel(address string) (redis.UniversalClient, error) {
	o, err := redis.ParseFailoverURL(address)
	if err == nil {
		err = a.secure(o.TLSConfig)
	}
	if err != nil {
		return nil, err
	}
	o.CredentialsProviderContext = a.credentials(o.Username, o.Password)
	password, err := readPassword(a.SentinelPassword)
	if err != nil {
		return nil, err
	}
	o.SentinelUsername, o.SentinelPassword = cmp.Or(a.SentinelUser, o.SentinelUsername), cmp.Or(password, o.SentinelPassword)
	o.ContextTimeoutEnabled, o.DisableIdentity, o.PipelinePoolSize = true, true, noPipelinePool
	o.MaxRetries, o.MaxRetryBackoff = cmp.Or(o.MaxRetries, redisRetries), cmp.Or(o.MaxRetryBackoff, redisBackoff)
	o.DialerRetries, o.DialTimeout, o.PoolSize = 1, cmp.Or(o.DialTimeout, redisDialTimeout), cmp.Or(o.PoolSize, a.poolSize())
	client := redis.NewFailoverClient(o)
	client.AddHook(newSentinelHook())
	return client, nil
}

func (a RedisAccess) openCluster(address string) (redis.UniversalClient, error) {
	o, err := redis.ParseClusterURL(address)
	if err == nil {
		err = a.secure(o.TLSConfig)
	}
	if err != nil {
		return nil, err
	}
	o.CredentialsProviderContext = a.credentials(o.Username, o.Password)
	o.ContextTimeoutEnabled, o.DisableIdentity, o.PipelinePoolSize = true, true, noPipelinePool
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	o.MaxRetryBackoff = cmp.Or(o.MaxRetryBackoff, redisBackoff) // a cluster's retries are its redirects
	// A dead primary sends no redirect, so only a reload finds its successor.
	o.ClusterStateReloadInterval = cmp.Or(o.ClusterStateReloadInterval, time.Second)
	o.DialerRetries, o.DialTimeout, o.PoolSize = 1, cmp.Or(o.DialTimeout, redisDialTimeout), cmp.Or(o.PoolSize, a.poolSize())
	return redis.NewClusterClient(o), nil
}
