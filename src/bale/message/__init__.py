"""One value as bytes. docs/spec-message.md is the specification."""
