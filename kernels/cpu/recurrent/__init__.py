"""RNN, LSTM and GRU, a whole sequence to a kernel."""
