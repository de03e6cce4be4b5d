"""What every command's exit status means. Scripts rely on these, so they never change."""

CHECK_FAILED = 1
BAD_INPUT = 2
CANNOT_RUN = 3  # no GPU, no compiler, no memory, no room on the disk
HUNG_OR_LOST = 4  # validate: a GPU stopped answering, or its process died
INTERRUPTED = 130  # as a shell reports Ctrl-C
PIPE_CLOSED = 141  # as a shell reports SIGPIPE
