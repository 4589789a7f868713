# Copy this to inventory.yaml, and list the gateways that share a bundle. The first tries it.
gateways:
  hosts:
    pump-house.local:
    boiler-room.local:
    roof.local:
  vars:
    ansible_user: pi  # logs in by SSH, and may use sudo
    # The defaults, which suit gateways that systemd/install.sh has set up:
    # softgauge_edge: /usr/local/bin/softgauge-edge
    # softgauge_config: /etc/softgauge/gateway.yaml
    # trial_seconds: 60  # for which the first gateway must run the bundle
    # watch_seconds: 3   # the same for each of the others
