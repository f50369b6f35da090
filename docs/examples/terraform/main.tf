# One EC2 machine for one attempt. The region and credentials come from the environment.
terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

# From sealrun, by way of ./machine.
variable "tag" { type = string }
variable "public_key" { default = "" }
variable "disk_gb" { default = 100 }

# From terraform.tfvars.
variable "ami" { type = string }
variable "user" { default = "ubuntu" }
variable "instance_type" { type = string }
variable "subnet_id" { type = string }
variable "security_group_id" { type = string }

resource "aws_instance" "node" {
  ami                         = var.ami
  instance_type               = var.instance_type
  subnet_id                   = var.subnet_id
  vpc_security_group_ids      = [var.security_group_id]
  associate_public_ip_address = true
  user_data                   = "#cloud-config\n${jsonencode({ ssh_authorized_keys = [var.public_key] })}"
  tags                        = { Name = var.tag }
  volume_tags                 = { Name = var.tag }

  root_block_device {
    volume_size           = var.disk_gb
    delete_on_termination = true
  }
}

output "address" {
  value = { host = aws_instance.node.public_ip, user = var.user }
}
