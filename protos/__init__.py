"""The protocols and the code generated from them (`make protos`)."""
