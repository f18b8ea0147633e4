package architecture

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"strings"
	"testing"
)

// effectsInConditions finds each if and switch that begins with anything but a declaration, or a call whose error is kept.
func effectsInConditions(t *testing.T, name string, source []byte) (found []token.Position) {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		var first ast.Stmt
		switch statement := node.(type) {
		case *ast.IfStmt:
			first = statement.Init
		case *ast.SwitchStmt:
			first = statement.Init
		}
		if first != nil && !declaresOrKeepsError(first) {
			found = append(found, files.Position(first.Pos()))
		}
	}
	return found
}

func declaresOrKeepsError(statement ast.Stmt) bool {
	assignment, assigns := statement.(*ast.AssignStmt)
	if !assigns {
		return false
	}
	last, named := assignment.Lhs[len(assignment.Lhs)-1].(*ast.Ident)
	return assignment.Tok == token.DEFINE || named && last.Name == "err"
}

func TestAConditionOnlyAsks(t *testing.T) {
	const sample = "package p; func f() { if n++; n > 1 {}; if a.b = nil; c {}; switch g(); {}; if n := 1; n > 0 {}; if n, err = g(); err != nil {} }"
	if found := effectsInConditions(t, "sample.go", []byte(sample)); len(found) != 3 {
		t.Fatalf("found %v in the sample, want its first three", found)
	}
	for _, top := range []string{"bucket", "cmd", "region", "sync"} {
		err := fs.WalkDir(tree, top, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
				return err
			}
			source, err := fs.ReadFile(tree, name)
			if err != nil {
				return err
			}
			for _, at := range effectsInConditions(t, name, source) {
				t.Errorf("%v: give this statement a line of its own", at)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
