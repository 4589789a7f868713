# Withdraws a bundle. Each gateway that has it active returns to the one that it had before:
#
#     ansible-playbook -i inventory.yaml ansible/rollback.yaml -e bundle=bundle
#
# Other gateways are left alone, so it is safe after a rollout that stopped, and safe to repeat.
# A failure on one gateway does not stop the others.
- name: Withdraw a bundle
  hosts: gateways
  gather_facts: false
  become: true
  tasks:
    - name: Roll back from it
      ansible.builtin.import_tasks: tasks/switch.yaml
      vars:
        arguments: [rollback, --watch, "{{ watch_seconds | default(3) }}", --from]
