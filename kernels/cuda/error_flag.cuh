// The error flag records the first bad label or loss. It stays on the device, so that no step waits for a check.

enum FlagField { FLAG_KIND, FLAG_STEP, FLAG_INDEX, FLAG_SIZE };
enum FaultKind { NO_FAULT, BAD_LABEL, BAD_LOSS };
