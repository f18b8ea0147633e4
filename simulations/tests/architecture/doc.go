// Package architecture tests that docs/design/architecture.md describes the tree as it is, and that no condition hides an assignment.
package architecture
