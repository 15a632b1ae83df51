"""The dialects. Each is a table of names and types over the one front end.

`std` is the part of Rust's standard library that all of them have. What is easier to say in Rust
is in the `.rs` files, where a module such as `slice_methods` holds the methods of a family.
"""
