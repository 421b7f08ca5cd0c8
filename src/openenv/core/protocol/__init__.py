"""Messages and codecs. Nothing here touches a socket."""
