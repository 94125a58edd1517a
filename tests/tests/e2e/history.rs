//! What the user typed, and the history, outlive summaries and failing servers.
