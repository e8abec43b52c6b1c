"""The five promises, each written once. docs/promises.md says how the suite is put together."""
