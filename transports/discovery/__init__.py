"""Finding addresses: this device's interfaces, mDNS and Tailscale."""
