//! Tests that load programs into Linux guests.
