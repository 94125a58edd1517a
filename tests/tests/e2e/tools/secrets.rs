//! Files that hold secrets ask before they are read.
