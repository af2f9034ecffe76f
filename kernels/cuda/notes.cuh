// A note of the first bad label or loss. It stays on the device, so that no step has to wait for a check.

enum NoteField { NOTE_KIND, NOTE_STEP, NOTE_INDEX, NOTE_SIZE };
enum NoteKind { ALL_WELL, BAD_LABEL, BAD_LOSS };
