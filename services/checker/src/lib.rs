//! Confirms published blocks once a quorum of backends holds them.
