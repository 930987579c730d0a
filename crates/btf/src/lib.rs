//! The BPF Type Format: building, reading and CO-RE.
