"""Images, listed in a map file or held in it as Base64."""
