// Strings and failures at the JNI boundary. The JVM and C++ can both run out of memory, and both
// cases travel as std::bad_alloc.
#pragma once

#include <jni.h>

#include <cstring>
#include <new>
#include <string>
#include <vector>

namespace optim::java {

inline void throw_out_of_memory(JNIEnv* env) {
  if (env->ExceptionCheck()) return;
  if (jclass error = env->FindClass("java/lang/OutOfMemoryError")) {
    env->ThrowNew(error, "liboptim ran out of native memory");
  }
}

inline std::string to_string(JNIEnv* env, jbyteArray bytes) {
  const jsize length = env->GetArrayLength(bytes);
  std::string text(length, '\0');
  env->GetByteArrayRegion(bytes, 0, length, reinterpret_cast<jbyte*>(text.data()));
  return text;
}

// Null for NULL, and when it leaves an OutOfMemoryError pending.
inline jbyteArray to_bytes(JNIEnv* env, const char* text) {
  if (text == nullptr) return nullptr;
  const auto length = static_cast<jsize>(std::strlen(text));
  jbyteArray bytes = env->NewByteArray(length);
  if (bytes != nullptr) {
    env->SetByteArrayRegion(bytes, 0, length, reinterpret_cast<const jbyte*>(text));
  }
  return bytes;
}

// A byte[][] as C strings.
class Strings {
 public:
  char** copy(JNIEnv* env, jobjectArray array) {
    texts_.resize(env->GetArrayLength(array));
    for (jsize i = 0; std::string& text : texts_) {
      jobject bytes = env->GetObjectArrayElement(array, i++);
      text = to_string(env, static_cast<jbyteArray>(bytes));
      env->DeleteLocalRef(bytes);
      pointers_.push_back(text.data());
    }
    return pointers_.data();
  }

 private:
  std::vector<std::string> texts_;
  std::vector<char*> pointers_;
};

}  // namespace optim::java
