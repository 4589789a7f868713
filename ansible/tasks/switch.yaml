# Copies `bundle` to a temporary folder on the gateway, and runs softgauge-edge with `arguments`
# followed by that folder. Only the files that a gateway loads are copied.
- name: Find the bundle on this machine
  ansible.builtin.set_fact:
    # Ansible would take a relative path from the playbook's folder, not from where it is run.
    bundle_folder: "{{ bundle | default('') | expanduser | realpath }}"

- name: Check that it is a bundle
  ansible.builtin.assert:
    that: bundle is defined and (bundle_folder ~ '/sensor_map.yaml') is file
    fail_msg: Name the folder that training wrote, as in -e bundle=bundle
    quiet: true

- name: Switch bundles
  when: not ansible_check_mode
  block:
    - name: Make a temporary folder
      ansible.builtin.tempfile:
        state: directory
        prefix: softgauge-
      register: upload
      changed_when: false

    - name: Copy the bundle
      ansible.builtin.copy:
        src: "{{ item }}"
        dest: "{{ upload.path }}/"
        mode: "0644"
      with_fileglob:
        - "{{ bundle_folder }}/sensor_map.yaml"
        - "{{ bundle_folder }}/*.tflite"
        - "{{ bundle_folder }}/*.npz"
      changed_when: false

    - name: Run softgauge-edge
      ansible.builtin.command:
        argv: "{{ ([program] + arguments + [upload.path, '-c', config]) | map('string') | list }}"
      vars:
        program: "{{ softgauge_edge | default('/usr/local/bin/softgauge-edge') }}"
        config: "{{ softgauge_config | default('/etc/softgauge/gateway.yaml') }}"
      register: result
      changed_when: result.rc == 0 and not result.stdout.startswith('Unchanged')

  always:
    - name: Delete the temporary folder
      ansible.builtin.file:
        path: "{{ upload.path }}"
        state: absent
      when: upload.path is defined
      changed_when: false
