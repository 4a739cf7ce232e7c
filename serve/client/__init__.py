"""The client. It imports none of the server's libraries."""
