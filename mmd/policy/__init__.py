"""Which calls may run: one shell parser, one rule matcher and one decision. No session here."""
