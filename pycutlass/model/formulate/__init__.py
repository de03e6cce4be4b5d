"""From each operation's arguments to a Problem, with every check that needs no address."""
