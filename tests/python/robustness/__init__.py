"""All families at once: random calls, threads, fork, leaks and a lack of memory."""
