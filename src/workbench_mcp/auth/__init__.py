"""Who is calling, for both HTTP servers: our own tokens, and an identity provider's."""
