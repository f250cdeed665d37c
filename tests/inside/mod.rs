//! Tests that need the private modules of the library.
