"""The token benchmark. It is a package so that its module names cannot clash with other benchmarks'."""
