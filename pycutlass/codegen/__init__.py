"""The C++ text of a kernel, and the host's copy of its parameter structs."""
