# A hub in a container. docs/guides/service.md says how to start it and join it to a mesh.
name: agent-comm

services:
  hub:
    build:
      context: ../..
      dockerfile: deploy/hub/Dockerfile
    # A new node takes its name from the host name.
    hostname: hub
    # The container's own address is of no use to other devices.
    command:
      - serve
      - --hub
      - --advertise
      - ${HUB_URL:?set HUB_URL to where your devices reach this machine, such as http://192.0.2.7:8420}
    ports:
      - "8420:8420"
    volumes:
      - home:/data
    restart: unless-stopped
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  home:
