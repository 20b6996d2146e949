"""The official clients. Each takes the same tour of server-everything, and reports what it saw in wire form."""
