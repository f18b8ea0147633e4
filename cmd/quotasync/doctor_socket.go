package main

import (
	"context"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/quotasync/quotasync/region/doctor"
	"github.com/quotasync/quotasync/region/door"
)

// askSocket has the agent explain an empty request, which spends nothing.
func (p *probes) askSocket(ctx context.Context, s doctor.Socket) doctor.Socket {
	if _, err := os.Stat(s.Path + ".lock"); err == nil {
		s.Expected = true
	}
	s.Files, s.Err = filesDownTo(s.Path)
	if s.Err != nil {
		return s
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", s.Path) // for its error, which an agentClient rewords
	s.Err = err
	if err != nil {
		return s
	}
	conn.Close()
	reply, err := (&agentClient{s.Path, p.timeout}).explain(ctx, checkRequest{Attributes: map[string]string{}, Cost: 1})
	switch {
	case err == nil || reply.Error != "":
		s.HasRules = !strings.Contains(reply.Error, door.ErrNoRules.Error())
	case ctx.Err() != nil:
		s.Err = p.late()
	default:
		s.Err = doctor.ErrForeign
	}
	return s
}

// filesDownTo returns the file that path leads to, and then each folder above it.
func filesDownTo(path string) (files []doctor.File, err error) {
	if path, err = filepath.Abs(path); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	for below := ""; path != below; below, path = path, filepath.Dir(path) {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		ids := info.Sys().(*syscall.Stat_t)
		file := doctor.File{Path: path, Mode: info.Mode(), UID: ids.Uid, GID: ids.Gid, Owner: formatID(ids.Uid), Group: formatID(ids.Gid)}
		if owner, err := user.LookupId(file.Owner); err == nil {
			file.Owner = owner.Username
		}
		if group, err := user.LookupGroupId(file.Group); err == nil {
			file.Group = group.Name
		}
		files = append(files, file)
	}
	return files, nil
}

func formatID(id uint32) string { return strconv.FormatUint(uint64(id), 10) }

// lookUpUser takes a name, or UID:GID[,GID...].
func lookUpUser(name string) (*doctor.User, error) {
	uid, gids, numeric := strings.Cut(name, ":")
	ids := append([]string{uid}, strings.Split(gids, ",")...)
	if !numeric {
		found, err := user.Lookup(name)
		if err != nil {
			return nil, err
		}
		groups, err := found.GroupIds()
		if err != nil {
			return nil, err
		}
		ids = append([]string{found.Uid}, groups...)
	}
	numbers := make([]uint32, len(ids))
	for i, id := range ids {
		number, err := strconv.ParseUint(id, 10, 32)
		if err != nil {
			return nil, usageErrorf("%q is not a number", id)
		}
		numbers[i] = uint32(number)
	}
	return &doctor.User{Name: name, UID: numbers[0], Groups: numbers[1:]}, nil
}
