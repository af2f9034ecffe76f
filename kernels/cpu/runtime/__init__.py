"""What every kernel runs on: compilation and its cache, the thread pool, pointers and reused memory."""
