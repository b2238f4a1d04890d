mem doctor
