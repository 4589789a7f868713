# Activates a bundle on the inventory's first gateway, and on the others only if that one runs it:
#
#     ansible-playbook -i inventory.yaml ansible/rollout.yaml -e bundle=bundle
#
# It stops at any failure. Running it again changes only the gateways that lack the bundle.
- name: Roll out a bundle
  hosts: gateways
  serial: [1, 5]
  any_errors_fatal: true
  gather_facts: false
  become: true
  vars:
    is_first: "{{ inventory_hostname == ansible_play_hosts_all[0] }}"
    seconds: "{{ trial_seconds | default(60) if is_first else watch_seconds | default(3) }}"
  tasks:
    - name: Activate it
      ansible.builtin.import_tasks: tasks/switch.yaml
      vars:
        # A gateway that is not running proves nothing about the bundle.
        arguments: [activate, --require-running, --watch, "{{ seconds }}"]
