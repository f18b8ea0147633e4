package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"

	"github.com/quotasync/quotasync/bucket/userfile"
)

// readConfigFile returns a file's settings by dotted key, such as agent.flush-interval.
// With no path there are none.
func readConfigFile(path string) (map[string]setting, error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the config file: %w", err)
	}
	codecs := viper.NewCodecRegistry()
	if err := codecs.RegisterCodec("yaml", verbatimYAML{path: path}); err != nil {
		return nil, err
	}
	config := viper.NewWithOptions(viper.WithDecoderRegistry(codecs))
	config.SetConfigType("yaml") // JSON is YAML too
	if strings.EqualFold(filepath.Ext(path), ".toml") {
		config.SetConfigType("toml")
	}
	if err := config.ReadConfig(bytes.NewReader(userfile.ToUTF8(text))); err != nil {
		return nil, fmt.Errorf("%s: %s", path, strings.TrimPrefix(err.Error(), "While parsing config: "))
	}
	settings := map[string]setting{}
	for _, key := range config.AllKeys() {
		s := setting{place: path + ": " + key}
		switch value := config.Get(key).(type) {
		case setting:
			s = value
		case []any:
			s.isList = true
			for _, item := range value {
				s.values = append(s.values, fmt.Sprint(item))
			}
		default:
			s.values = []string{fmt.Sprint(value)}
		}
		settings[normalKey(key)] = s
	}
	return settings, nil
}

func normalKey(key string) string { return strings.ReplaceAll(strings.ToLower(key), "_", "-") }

// verbatimYAML is a viper codec that keeps each value as it was typed, with its line.
// Viper's own would hand on the mode 0660 as 432, and the name 1.10 as 1.1.
type verbatimYAML struct {
	viper.Encoder // settings are never written
	path          string
}

func (c verbatimYAML) Decode(text []byte, into map[string]any) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch top := document.Content[0]; {
		case top.Kind == yaml.MappingNode:
			if err := c.decodeSection(top, "", into); err != nil {
				return err
			}
		case top.Tag != "!!null":
			return fmt.Errorf("line %d: want settings as 'key: value'", top.Line)
		}
	}
}

func (c verbatimYAML) decodeSection(section *yaml.Node, prefix string, into map[string]any) error {
	for i := 0; i < len(section.Content); i += 2 {
		name, value := section.Content[i], section.Content[i+1]
		key := prefix + normalKey(name.Value)
		if value.Kind == yaml.MappingNode {
			if err := c.decodeSection(value, key+".", into); err != nil {
				return err
			}
			continue
		}
		if _, repeated := into[key]; repeated {
			return fmt.Errorf("line %d: %s is set twice", name.Line, key)
		}
		value = userfile.Resolve(value)
		s := setting{place: c.path + ":" + strconv.Itoa(name.Line) + ": " + key, isList: value.Kind == yaml.SequenceNode}
		items := []*yaml.Node{value}
		if s.isList {
			items = value.Content
		}
		for _, item := range items {
			if item = userfile.Resolve(item); item.Kind != yaml.ScalarNode {
				return fmt.Errorf("line %d: %s: want a value or a list of values", name.Line, key)
			}
			if item.Tag != "!!null" {
				s.values = append(s.values, item.Value)
			}
		}
		into[key] = s
	}
	return nil
}
