"""Keys, envelopes, request signatures and invitations. No I/O; time is passed in. Private."""
