void test_every_path();
void test_image_paths();
void test_vector_gives_back_all_that_it_took();

int main() {
  test_every_path();
  test_image_paths();
  test_vector_gives_back_all_that_it_took();
}
