//! An argument is used or refused by name.
